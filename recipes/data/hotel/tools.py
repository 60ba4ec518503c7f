"""The tools of a hotel's front desk."""


def get_booking(db, booking: str):
    """Returns a booking."""
    return _find(db, booking)


def cancel(db, booking: str):
    """Cancels a booking."""
    _find(db, booking)["status"] = "cancelled"
    return "Cancelled."


def add_breakfast(db, booking: str):
    """Adds breakfast to a booking."""
    _find(db, booking)["breakfast"] = True
    return "Added."


def _find(db, booking):
    if booking not in db["bookings"]:
        raise ValueError(f"there is no booking {booking}")
    return db["bookings"][booking]
