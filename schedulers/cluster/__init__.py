"""Jobs on GPU clusters: the job model, the simulator, and Castor."""
