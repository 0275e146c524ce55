"""What neither the job ad nor the CE can hold, in SQLite. Losing it reruns and loses no job."""
