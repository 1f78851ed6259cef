"""Left sides that are a plain column, such as a length of follow-up, for the functions that take one."""

from collections.abc import Mapping
from typing import Any

from survstat.data.surv import Surv
from survstat.formula.left_side import response_call
from survstat.formula.syntax import Node


def is_plain(left: Node, env: Mapping[str, Any]) -> bool:
    """Whether a left side is neither a call of Surv nor the name of one."""
    return response_call(left) is None and not (left.kind == "name" and isinstance(env.get(left.value), Surv))
