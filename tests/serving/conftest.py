from tests.retrieval.conftest import bundle_of, shop

__all__ = ["bundle_of", "shop"]
