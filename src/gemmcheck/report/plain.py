"""Values that strict JSON can hold."""

import json
import math
from datetime import datetime
from typing import Any


def plain(value: Any) -> Any:
    """Dates become ISO text, and numbers that are not finite become "Infinity", "-Infinity" or "NaN"."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.isoformat() if isinstance(value, datetime) else value
