"""What is measured. A metric holds no thread, file or process: trials in, answers out."""

from maxbatch.metrics.base import Metric
from maxbatch.metrics.leak import LeakRate
from maxbatch.metrics.size.metric import LargestSize
from maxbatch.metrics.step_time import StepTime

# In the order in which they run. The later ones take their size from the first.
METRICS: dict[str, Metric] = {each.name: each for each in (LargestSize(), LeakRate(), StepTime())}


def metric_of(purpose: str) -> Metric:
    return METRICS.get(purpose, METRICS["max"])
