"""The ledger stores every claim about a post, and derives its decision and labels from them."""
