"""Running the stages: the cache, the workers, the cluster, and the folders that results go to."""
