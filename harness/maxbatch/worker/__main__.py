"""Started by path. Loads this folder as a package under a name that no model will use."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = importlib.util.spec_from_file_location(
        "_maxbatch_worker", os.path.join(here, "__init__.py"), submodule_search_locations=[here]
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # No bytecode is written for the model. The worker's own saves each trial its compiling.
    sys.dont_write_bytecode, for_the_model = False, sys.dont_write_bytecode
    main = importlib.import_module(spec.name + ".main").main
    sys.dont_write_bytecode = for_the_model
    main()
