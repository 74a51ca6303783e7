"""The edge agent: it holds the rows and decides what leaves them."""
