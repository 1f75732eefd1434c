"""Read the session that each row belongs to."""

import pandas as pd

from recsys_plugins.console import logger
from recsys_plugins.data.names import SESSION_NAMES, plain
from recsys_plugins.data.reading.spec import DatasetSpec
from recsys_plugins.data.reading.table import RawTable
from recsys_plugins.data.reading.values import ids
from recsys_plugins.errors import UserError


def with_sessions(
    events: pd.DataFrame, table: RawTable, chosen: dict[str, str], spec: DatasetSpec, keep_anonymous: bool
) -> pd.DataFrame:
    """Add the columns `line`, or `session` and `anonymous`, which `Data` describes, if the table has sessions.

    Args:
        events: The `user_id` and `item_id` of each row of `table`.
        table: The table that they were read from.
        chosen: The column of each role.
        spec: The dataset's settings.
        keep_anonymous: Whether a row with a session but no user gets a user's id that is made from the session's.
    """
    users = events["user_id"]
    if spec.has_lines:
        return events.assign(line=events.index.to_numpy("int32"))
    if "session" not in chosen:
        return events.assign(session=users) if plain(chosen["user"]) in SESSION_NAMES else events
    try:
        sessions = ids(table, chosen["session"])
    except UserError as error:
        if spec.columns.is_given("session"):
            raise
        # Most protocols need no sessions, so a column that was only recognised does not stop the run.
        logger.info(f"Sessions are not read. {error}")
        del chosen["session"]
        return events
    if (anonymous := users.isna() & sessions.notna() & keep_anonymous).any():
        users = users.astype("str").mask(anonymous, "session " + sessions.astype("str")).astype("category")
    return events.assign(user_id=users, session=sessions, anonymous=anonymous)
