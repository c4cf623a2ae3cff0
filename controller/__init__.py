"""The os-ken controller: routes, switch queues, and the controller half of a scheme."""
