"""Tree-packed passes for verl's Megatron engine. Only a rank that runs that engine imports these modules."""
