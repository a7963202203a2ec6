"""Model families: how to recognise one, its parts, defaults and conditioning."""
