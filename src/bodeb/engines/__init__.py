"""What continues a conversation: our own engine, or a server that the user already runs."""
