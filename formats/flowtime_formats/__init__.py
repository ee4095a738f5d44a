"""Every file that Flowtime reads or writes for a user: workflows, fleets and traces."""
