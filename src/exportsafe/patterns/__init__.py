"""The catalogue, with a folder for each family.

`NAME.py` holds a pattern and its rules, `NAME_recipe.py` the model that shows it, and `NAME_PART.py` further
rules of it. `_shared` holds support code.
"""
