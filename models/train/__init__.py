"""Makes the built-in model. `python -m models.train --help` lists the stages."""
