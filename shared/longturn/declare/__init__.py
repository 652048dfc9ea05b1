"""How users declare tools and agents, and how an executor loads and calls them."""
