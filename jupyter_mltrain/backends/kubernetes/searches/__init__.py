"""Our searches on a cluster. The trials share the search's Secret, Service, keeper and watches."""
