"""The bundles that one server holds, and which of them answers a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from unicodedata import normalize
from uuid import uuid4

from recsys_plugins.errors import unknown
from recsys_plugins.pipeline.requests import RequestError
from recsys_plugins.retrieval.bundle import Bundle, ReplyDict
from recsys_plugins.serving.list_log import ListLog, LoggedList
from recsys_plugins.serving.traffic import TrafficSplit
from recsys_plugins.serving.watching import WatchedBundle

# Anyone can read /health, so these messages name no files. The exact cause is on the server's standard error.
_PROBLEMS = {
    "bundle": "The newest export of '{name}' is damaged, so the one before it is being served.",
    "unavailable": "The file of unavailable items cannot be read, so its earlier content applies.",
    "log": "The log cannot be written, so lists are served without being logged.",
}


@dataclass(frozen=True)
class ServedList:
    """A list in two forms: as the client gets it, and as the log holds it."""

    reply: ReplyDict
    logged: LoggedList


class Service:
    """Answers requests from named bundles.

    Args:
        bundles: The bundles, which have different names.
        split: Assigns users to bundles, in requests that name no bundle.
        log: Where served lists are recorded, if anywhere.

    Attributes:
        default: The name of the bundle that answers if neither the request nor the split chooses one.
    """

    def __init__(self, bundles: Sequence[WatchedBundle], split: TrafficSplit | None, log: ListLog | None) -> None:
        self.watched, self.split, self.log = {watched.name: watched for watched in bundles}, split, log
        self.default = split.arms[0] if split else bundles[0].name

    def current_bundles(self) -> dict[str, Bundle]:
        """Return the bundles by name, the default one first. A later reload does not affect the result."""
        return {name: self.watched[name].bundle for name in (self.default, *self.watched)}

    def answer(self, bundles: dict[str, Bundle], fields: dict[str, Any]) -> ServedList:
        """Make one list.

        Args:
            bundles: A result of `current_bundles`.
            fields: The request's fields. If `item_id` is among them, the list is one of similar items.

        Raises:
            UserError: The request has a mistake. A `RequestError` names its field.
        """
        arguments = fields.copy()
        name, user_id, split = arguments.pop("bundle"), arguments.pop("user_id"), None
        # Ids are stored in this Unicode form. An empty id would make one user of all visitors who lack a cookie.
        identity = normalize("NFC", user_id) if user_id else None
        if name is None and self.split and identity:
            name, split = self.split.arm_of(identity), self.split.text
        elif name is None:
            name = self.default
        elif name not in bundles:
            raise RequestError("bundle", str(unknown("bundle", name, bundles)))
        bundle = bundles[name]
        if "item_id" in arguments:
            reply = bundle.similar(**arguments)
        else:
            reply = ReplyDict.of(bundle.recommend(user_id, **arguments))
        if self.split and fields["bundle"] is None and not identity:
            reply["notes"].append("The request has no user_id, so it is not part of the A/B test.")
        reply.update(request_id=uuid4().hex, bundle=name)
        logged = LoggedList(
            time=datetime.now(UTC),
            request_id=reply["request_id"],
            user_id=identity,
            bundle=name,
            exported=bundle.manifest.exported,
            split=split,
            source=reply["source"],
            similar_to=arguments.get("item_id"),
            items=[item["item_id"] for item in reply["items"]],
        )
        return ServedList(reply, logged)

    def health(self) -> dict[str, Any]:
        """Return the reply of `/health`, which `schemas.Health` describes."""
        problems = [
            _PROBLEMS[part].format(name=name)
            for name, watched in self.watched.items()
            for part in sorted(watched.unreadable)
        ]
        if self.log and self.log.failing:
            problems.append(_PROBLEMS["log"])
        summaries = {name: bundle.manifest.summary() for name, bundle in self.current_bundles().items()}
        return {
            "status": "degraded" if problems else "ok",
            "problems": list(dict.fromkeys(problems)),
            **summaries[self.default],
            "bundles": summaries,
            "split": self.split.shares if self.split else None,
        }
