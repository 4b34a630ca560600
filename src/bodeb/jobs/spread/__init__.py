"""Teaching a model the variety of the default decoder, so that it lasts in any runtime."""
