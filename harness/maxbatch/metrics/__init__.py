"""What is measured. A metric holds no thread, file or process: trials in, answers out."""

from maxbatch.metrics.base import Metric
from maxbatch.metrics.leak import LeakRate
from maxbatch.metrics.need.metric import StepNeed
from maxbatch.metrics.size.metric import LargestSize
from maxbatch.metrics.step_time import StepTime

# In the order in which they run. Each builds on those before it.
METRICS: dict[str, Metric] = {
    each.name: each for each in (StepNeed(), LargestSize(), LeakRate(), StepTime())
}


def metric_of(purpose: str) -> Metric:
    return METRICS.get(purpose, METRICS["need" if purpose == "profile" else "max"])
