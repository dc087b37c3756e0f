"""Which operations of a function the compiler takes, and which its framework keeps."""

from gradmark.acceleration.partition.costs import Prices, Work
from gradmark.acceleration.partition.operations import Operation, Stage
from gradmark.acceleration.partition.plan import Plan, partition

__all__ = ["Operation", "Plan", "Prices", "Stage", "Work", "partition"]
