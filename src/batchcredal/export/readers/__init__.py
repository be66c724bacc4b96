"""Reading fitted estimators, and the containers that they were fitted on."""
