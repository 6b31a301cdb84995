"""`make gpu`: every check and figure that needs a GPU. `__main__.py` describes the stages."""
