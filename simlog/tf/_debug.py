"""Debug watches on tensors, and the partition graphs that a watched run executes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from simlog.errors import InputError, InputTypeError
from simlog.tf._library import v1


class GatedTensor(NamedTuple):
    """A tensor under a gated debug watch.

    Attributes:
        node_name: The node that gives it.
        op_type: That node's operation.
        output_slot: Which of its outputs it is.
        debug_op: The operation that watches it.
    """

    node_name: str
    op_type: str
    output_slot: int
    debug_op: str


class DebugGraph:
    """A partition graph: what one device ran, after optimisation and with the debug nodes.

    Args:
        graph_def: A GraphDef, as in `RunMetadata.partition_graphs`.

    Attributes:
        graph_def: That message.
    """

    def __init__(self, graph_def: Any) -> None:
        if not isinstance(graph_def, v1.GraphDef):
            raise InputTypeError(
                f"DebugGraph takes a GraphDef, not a {type(graph_def).__name__}. "
                "Session.watch and RunMetadata.partition_graphs give them."
            )
        self.graph_def = graph_def

    def gated_tensors(self, debug_op: str | None = None) -> list[GatedTensor]:
        """List the tensors under gated watches.

        Args:
            debug_op: Only those that this operation watches.

        Returns:
            A `GatedTensor` for each gated debug node, in the graph's order.
        """
        op_types = {node.name: node.op for node in self.graph_def.node}
        gated = []
        for node in self.graph_def.node:
            # Looking up an absent attribute would add it to the graph.
            if "gated_grpc" in node.attr and node.attr["gated_grpc"].b:
                name, _, slot = node.attr["tensor_name"].s.decode().rpartition(":")
                gated.append(GatedTensor(name, op_types[name], int(slot), node.op))
        return [tensor for tensor in gated if debug_op in (None, tensor.debug_op)]


class WatchedRun(NamedTuple):
    """What `Session.watch` gives.

    Attributes:
        results: Those of the fetches.
        values: Those of the watched tensors, in their structure.
        graphs: A `DebugGraph` for each device.
    """

    results: Any
    values: Any
    graphs: list[DebugGraph]


def watch_options(
    tensors: Sequence[Any], fed: Collection[Any], debug_ops: Sequence[str], gated: bool, url: str
) -> Any:
    """RunOptions that watch `tensors` and ask for the partition graphs."""
    if not isinstance(url, str) or not url.startswith("file://") or url == "file://":
        raise InputError(f"url must name a directory, as in 'file:///tmp/dumps', not {url!r}.")
    if not debug_ops:
        raise InputError("debug_ops is empty. Name at least one, such as 'DebugIdentity'.")
    options = v1.RunOptions(output_partition_graphs=True)
    options.debug_options.reset_disk_byte_usage = True
    for tensor in dict.fromkeys(tensors):
        outputs = [(tensor.op.name, tensor.value_index)]
        if tensor in fed:
            # The runtime replaces it with a node named for its place among the feeds, in an order
            # of its own. Watches on names that do not exist have no effect.
            stem = f"_arg_{tensor.op.name}_{tensor.value_index}"
            outputs = [(f"{stem}_{place}", 0) for place in range(len(fed))]
        for name, slot in outputs:
            options.debug_options.debug_tensor_watch_opts.add(
                node_name=name,
                output_slot=slot,
                debug_ops=[_gate(op) if gated else op for op in debug_ops],
                debug_urls=[url],
            )
    return options


def _gate(debug_op: str) -> str:
    if "gated_grpc" in debug_op:
        return debug_op
    name, _, attributes = debug_op.removesuffix(")").partition("(")
    return f"{name}({';'.join(filter(None, [attributes, 'gated_grpc=true']))})"
