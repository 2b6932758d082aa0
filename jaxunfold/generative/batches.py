from jaxunfold.batches import Batch, Examples, Pool, Side, Tokens

__all__ = ["Batch", "Examples", "Pool", "Side", "Tokens"]
