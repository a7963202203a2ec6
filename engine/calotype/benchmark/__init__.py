"""Full-size measurements that need no model file."""
