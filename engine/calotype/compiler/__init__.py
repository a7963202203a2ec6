"""From a traced graph to steps, their order and their places in memory."""
