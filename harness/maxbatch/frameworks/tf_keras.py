"""Keras 2 on a later TensorFlow. Source: keras.io/getting_started, on backwards compatibility."""

from maxbatch.frameworks.base import Texts
from maxbatch.frameworks.tensorflow import TensorFlow
from maxbatch.worker.protocol import Prelude

VARIABLES = {"TF_USE_LEGACY_KERAS": "1"}
NAMES = "tf-keras", *VARIABLES
PRELUDE = Prelude(
    "tf-keras",
    'import sys, tf_keras\nsys.modules["keras"] = tf_keras  # for code that says `import keras`\n',
    '__import__("tensorflow").keras.Model is tf_keras.Model is sys.modules["keras"].Model',
)


def requirement(packages: Texts) -> str:
    """Each minor release of TensorFlow has its own."""
    return f"tf-keras=={'.'.join(str(TensorFlow().version_in(packages)).split('.')[:2])}.*"
