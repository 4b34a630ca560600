"""The posterior mean, or one draw, as a folder that needs nothing of bodeb's."""

from bodeb.exporting.export import export_model

__all__ = ["export_model"]
