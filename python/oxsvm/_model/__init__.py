"""A fitted kernel model: the layout of its class pairs, and its evaluation."""
