"""Methods in which the policy advises: a frozen actor, or its own second attempt."""
