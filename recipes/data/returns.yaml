# A shop's procedure for returns. The first node is the start, and each # in a value is a random digit.
request: I have a problem with an order.
facts:
  order_number: "A####"
  postcode: "#####"
tools:
  find_order:
    description: Looks an order up.
    arguments: [order_number]
    returns: {status: [delivered, lost, on the way], item: "I###"}
  check_item:
    description: Says whether an item can be returned.
    arguments: [item]
    returns: {returnable: [yes, no]}
  send_label:
    description: Posts a return label.
    arguments: [order_number, postcode]
  refund:
    description: Refunds an order.
    arguments: [order_number]
nodes:
  identify:
    instructions: Ask for the order number.
    tools: [find_order]
    edges:
      - {to: inspect, when: {status: delivered}}
      - {to: refund, when: {status: lost}}
      - {to: wait}
  inspect:
    instructions: See whether the item can be returned.
    tools: [check_item]
    edges:
      - {to: label, when: {returnable: yes}}
      - {to: decline}
  label: {instructions: Ask for the postcode., tools: [send_label]}
  refund: {instructions: Refund the order., tools: [refund]}
  wait: {instructions: Tell the customer that it is on the way.}
  decline: {instructions: Tell the customer that it cannot be returned.}
