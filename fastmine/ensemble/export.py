"""An ensemble's members in the form that SQL and ONNX take."""

from fastmine.ensemble import alignment
from fastmine.ensemble.members import Members
from fastmine.export.tree_ensemble import TreeEnsemble
from fastmine.model_tree.regressor import ModelTreeRegressor
from fastmine.tree.base import TreeEstimator


def tree_ensemble(members: Members) -> TreeEnsemble:
    for member in members.outlines:
        if not isinstance(member, TreeEstimator):
            raise ValueError(
                f"Only fastmine's trees export to SQL and ONNX, and this ensemble holds a {type(member).__name__}."
            )
    places = list(map(members.columns_of, range(len(members.members))))
    schema, trees = alignment.aligned_trees(list(members.members), places, members.schema, members.classes)
    equations = [
        alignment.align_equations(member.equations_, own, schema) if isinstance(member, ModelTreeRegressor) else None
        for member, own in zip(members.outlines, places, strict=True)
    ]
    return TreeEnsemble(schema, trees, members.classes, equations, members.votes)
