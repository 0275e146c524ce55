"""One supervised task for each job, and the services that give it jobs and run its effects."""
