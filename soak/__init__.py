"""The long checks that `make soak` runs. docs/testing.md describes them."""
