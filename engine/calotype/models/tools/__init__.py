"""The networks that work beside a model: they enlarge a picture, or find something in it."""
