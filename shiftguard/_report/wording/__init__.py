"""What a report says, whatever form it is shown in."""
