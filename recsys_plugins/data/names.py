"""The usual names of columns, by which their roles are recognised."""

import re
from collections.abc import Iterable


def plain(name: str) -> str:
    """Normalise a column's name, so that `User-ID`, `userId` and RecBole's `user_id:token` all become `userid`."""
    return re.sub(r"[\W_]+", "", untyped(name).casefold())


def untyped(name: str) -> str:
    """Remove RecBole's type, such as `:token` or `:float_seq`, from the end of a column's name."""
    return re.sub(r":(token|float)(_seq)?$", "", name, flags=re.IGNORECASE)


def _ids_of(things: str) -> set[str]:
    """Return the usual names of an id column for each word in `things`, such as `userid` and `usercode` for "user"."""
    forms = ("{}id", "id{}", "{}no", "{}number", "{}code", "{}key", "{}idx", "{}uuid")
    return {form.format(thing) for thing in things.split() for form in forms}


def _words(text: str) -> set[str]:
    return set(text.split())


_USERS = "user customer cust client member visitor reviewer buyer shopper reader listener viewer player person"
_ITEMS = "item product prod movie film book article song track anime game video recipe course business content stock"
_MOMENTS = "event invoice order purchase transaction review rating interaction view visit click created"

_SESSION_IDS = _ids_of("session visit") | _words("usersession usersessionid gasessionid")
SESSION_NAMES = _SESSION_IDS | {"session"}

# For each role, tiers of names from the most reliable to the least. So `product_id` is preferred to `product`.
USUAL_NAMES: dict[str, list[set[str]]] = {
    "user": [
        _ids_of(_USERS) | {"uid"},
        _words(_USERS) | _words("username customername accountid"),
        _ids_of("household") | {"household"},
        SESSION_NAMES,
    ],
    "item": [
        _ids_of(_ITEMS) | _words("iid isbn isbn13 sku asin"),
        _words(_ITEMS) - _words("content stock") | _words("parentasin artistid"),
        _words("productname itemname movietitle booktitle title"),
        _words("aid"),
    ],
    "rating": [
        _words("rating ratings bookrating userrating interactionscore stars starrating reviewscore"),
        _words("score overall"),
    ],
    "time": [
        _words("timestamp ts unixtime unixtimestamp unixreviewtime eventtimestamp timestampms epoch"),
        _words("datetime createdat ratedat purchasedat orderedat viewedat watchedat occurredat tdat")
        | {moment + unit for moment in _MOMENTS.split() for unit in ("date", "datetime", "timestamp")}
        | _words("transactiondt eventtime ordertime purchasetime transactiontime interactiontime reviewtime clicktime"),
        _words("date time"),
    ],
    "event": [_words("event eventtype eventname action actiontype interaction interactiontype behavior behaviortype")],
    "label": [_words("label clicked click isclick isclicked")],
    "session": [_SESSION_IDS, SESSION_NAMES],
    "basket": [
        # `order_id` is preferred to `order_number`, which may only count the orders of one customer.
        _words("basketid invoiceid orderid receiptid"),
        _ids_of("basket invoice order receipt") | _words("basket invoice receipt"),
        _ids_of("transaction cart bill ticket checkout"),
    ],
    "quantity": [
        {"quantity"},
        {"qty"},
        {f"{thing}{word}" for thing in ("order", "item", "product", "lineitem") for word in ("quantity", "qty")},
        _words("quantityordered qtyordered quantitysold unitssold units"),
    ],
    "price": [{"unitprice"}, {"price"}, _words("itemprice productprice lineitemprice priceeach salesprice")],
}
COUNT_NAMES = _words("count counts plays playcount listens listencount clicks views quantity qty weight")
TOTAL_NAMES = _words("total totals grandtotal sum")
TITLE_NAMES = _words("title name productname itemname movietitle booktitle description")
# In a table of interactions, these may hold the item's title. They are in the order of preference.
LINE_TITLE_NAMES = [
    *("productname", "itemname", "lineitemname", "producttitle", "itemtitle", "movietitle", "booktitle", "title"),
    *("productdescription", "itemdescription", "description", "product", "item", "name"),
]


def header_names(named: Iterable[str | None]) -> set[str]:
    """Return the normalised names by which a header is recognised: the usual ones, and those that the user `named`."""
    usual = {name for role, tiers in USUAL_NAMES.items() if role != "label" for tier in tiers for name in tier}
    return usual | TITLE_NAMES | {"id"} | {plain(name) for name in named if name and not name.isdigit()} - {""}
