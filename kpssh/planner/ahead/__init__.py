"""Plans for pods that do not exist yet: those of CapacityBuffers, and of CronJobs that are due."""
