"""From a network's hypotheses to maps and files."""
