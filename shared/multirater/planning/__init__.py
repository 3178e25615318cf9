"""From a data set's fingerprint to a plan, and from a plan to the network's grid."""
