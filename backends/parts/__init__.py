"""An adapter's optional parts. Each default works, and a framework subclasses those it betters."""

from dataclasses import dataclass, field

from gradmark.backends.parts.device import Device
from gradmark.backends.parts.draws import Draws
from gradmark.backends.parts.reader import Reader
from gradmark.backends.parts.reference import Reference
from gradmark.backends.parts.report import Report
from gradmark.backends.parts.steps import Steps
from gradmark.backends.parts.tracer import Tracer
from gradmark.backends.parts.transforms import Transforms
from gradmark.backends.parts.user_code import UserCode


@dataclass(frozen=True)
class Parts:
    reference: Reference
    steps: Steps
    transforms: Transforms
    device: Device = field(default_factory=Device)
    draws: Draws = field(default_factory=Draws)
    reader: Reader = field(default_factory=Reader)
    report: Report = field(default_factory=Report)
    tracer: Tracer = field(default_factory=Tracer)
    user_code: UserCode = field(default_factory=UserCode)
