"""State: what `forward` leaves in the model for its next call becomes inputs and outputs of the graph.

A first trace finds the attributes that change. Those that are no mere cache are then fed from
`state_in.NAME`, and the model is traced again.
"""

from exportsafe.capture.state.plan import StatePlan
from exportsafe.capture.state.traced import State

__all__ = ["State", "StatePlan"]
