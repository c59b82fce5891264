# Makes orders, sends them through JSON text, and adds them up by customer.
[range(30000) | {id: ., customer: "c\(. * 7919 % 1009)", items: [range(. % 5 + 1) | {price: (. + 3)}]}]
| tojson | fromjson
| group_by(.customer)
| map([.[].items[].price] | add)
| max
