"""`make gpu`: every check and figure that needs a GPU. docs/engine.md describes the stages."""
