"""Random graphs in tensors of a static shape, as CUDA graph capture requires."""

from contextvars import ContextVar, Token
from typing import NamedTuple

from torch import Tensor
from torch_geometric.data import HeteroData

from hetaug_pl.graph.relations import EdgeType

#: The `mask_dropped_edges` argument of the enclosing `keep_padding`, or `None` outside of one.
_padding_mode: ContextVar[bool | None] = ContextVar("padding_mode", default=None)


class PaddedEdgeIndex(NamedTuple):
    """An edge list with a fixed capacity.

    Attributes:
        edge_index: The edges and the padding, `[2, capacity]`.
        mask: `True` for an edge and `False` for padding, `[capacity]`. The selected edges are distinct.
    """

    edge_index: Tensor
    mask: Tensor

    def to_edge_index(self) -> Tensor:
        """Return the edges without the padding, `[2, num_edges]`."""
        return self.edge_index[:, self.mask]


def keep_padding(mask_dropped_edges: bool = True) -> Token[bool | None]:
    """Make `set_edges` store padding as zero-weight edges within this context.

    By default the padding is removed, because a custom model may ignore `edge_weight`.

    Args:
        mask_dropped_edges: Whether `drop_edges` also keeps the edges that it drops, with zero weight.
    """
    return _padding_mode.set(mask_dropped_edges)


def should_mask_dropped_edges() -> bool:
    """Return the `mask_dropped_edges` argument of the enclosing `keep_padding`, or `False` outside of one."""
    return bool(_padding_mode.get())


def set_edges(graph: HeteroData, relation: EdgeType, edges: PaddedEdgeIndex) -> None:
    """Set the edges of a relation. The padding is removed, except within `keep_padding`.

    Args:
        graph: A shallow copy of a graph. Its attributes are rebound.
        relation: The edge type to set.
        edges: The padded edges.
    """
    if _padding_mode.get() is not None:
        edge_index, mask = edges
        graph[relation].update({"edge_index": edge_index, "edge_weight": mask.float(), "padded": True})
    else:
        graph[relation].edge_index = edges.to_edge_index()
