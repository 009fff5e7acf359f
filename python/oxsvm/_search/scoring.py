"""Decides which weights and other metadata a search's scorer gets."""

import inspect
from typing import Any

from sklearn import get_config
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from .._estimators.report import warn


def _makes_requests(scoring: Any) -> bool:
    """Whether the scorer has been told, for metadata routing, what to take or leave."""
    if not (callable(scoring) and get_config()["enable_metadata_routing"]):
        return False
    requests = getattr(getattr(get_routing_for_object(scoring), "score", None), "requests", {})
    return any(request is not None for request in requests.values())


def router(search: Any) -> Any:
    """None unless there is a scorer to route to."""
    if not _makes_requests(search.scoring):
        return None
    methods = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
    own = MetadataRouter(owner=type(search).__name__).add_self_request(search)
    return own.add(scorer=search.scoring, method_mapping=methods)


def metadata(search: Any, method: str, sample_weight: Any, params: dict[str, Any]) -> Any:
    """The scorer's keyword arguments, for all rows. It gets the weights unless it declines them."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if _makes_requests(search.scoring):
        return dict(process_routing(search, method, **weights, **params).scorer.score)
    if params:
        raise TypeError(
            f"{type(search).__name__}.{method} got {sorted(params)}, which no scorer requests. "
            "Enable metadata routing, and call the scorer's set_score_request."
        )
    return weights if weights and _takes_weights(check_scoring(search, search.scoring)) else {}


def _takes_weights(scorer: Any) -> bool:
    """Warns if not, as `GridSearchCV` does. `make_scorer` hides its metric's signature."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    if any(p.name == "sample_weight" or p.kind == p.VAR_KEYWORD for p in parameters):
        return True
    warn(f"The scoring {scorer} takes no sample_weight, so the scores are unweighted.")
    return False
