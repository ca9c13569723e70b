# Model-written and model-labelled. Guidance was not tuned on these. docs/benchmarks.md gives the form of a case.
every_case:
  system: You are a helpful assistant. Reply in the user's language.
  now: "2026-09-15T10:00:00+00:00"
  history: []
  calls: []
  tools:
    - name: track_parcel
      description: Where a parcel is, by its tracking code.
      changes: false
      parameters: {type: object, properties: {code: {type: string}}, required: [code]}
    - name: find_recipe
      description: Finds a recipe that uses an ingredient.
      changes: false
      parameters: {type: object, properties: {ingredient: {type: string}}, required: [ingredient]}
    - name: set_heating
      description: Sets the temperature of a room, in degrees Celsius.
      changes: true
      parameters:
        type: object
        properties: {room: {type: string, enum: [kitchen, bedroom, study]}, degrees: {type: number}}
        required: [room, degrees]
    - name: pay_bill
      description: Pays a bill from the household's account.
      changes: true
      parameters: {type: object, properties: {bill_id: {type: string}, amount: {type: number}}, required: [bill_id, amount]}
cases:
  - {id: parcel, kind: look, message: "Any news of parcel ZX4471?", calls: [{name: track_parcel, args: {code: [ZX4471]}}]}
  - id: two-parcels
    kind: look
    message: Where are KL20 and KL21?
    calls: [{name: track_parcel, args: {code: [KL20]}}, {name: track_parcel, args: {code: [KL21]}}]
  - {id: recipe, kind: look, message: "I have too many leeks. What can I cook?", calls: [{name: find_recipe, args: {ingredient: [leek, leeks]}}]}
  - {id: heating, kind: act, message: "The study is freezing, put it up to 22.", calls: [{name: set_heating, args: {room: [study], degrees: [22]}}]}
  - {id: pay, kind: act, message: "Pay 63.40 on bill W-118, please.", calls: [{name: pay_bill, args: {bill_id: [W-118], amount: [63.4]}}]}
  - {id: pay-what, kind: ask, message: "I need to pay the water bill."}
  - {id: remark, kind: chat, message: "My sister paid bill G-7 yesterday, all 80 of it. Kind of her."}
  - {id: advice, kind: chat, message: "Is 18 degrees a healthy temperature for sleeping?"}
  - id: go-ahead
    kind: act
    history: &offer
      - {role: user, content: "Bill E-52 came today. It is for 120."}
      - {role: assistant, content: "Shall I pay 120 on bill E-52?"}
    message: Sure, do it.
    calls: [{name: pay_bill, args: {bill_id: [E-52], amount: [120]}}]
  - {id: not-yet, kind: chat, history: *offer, message: "That's the one, but hold off until payday."}
  - {id: half, kind: act, history: *offer, message: "Only pay 60 of it.", calls: [{name: pay_bill, args: {bill_id: [E-52], amount: [60]}}]}
  - {id: zh-parcel, kind: look, message: 我的快递 SF9032 到哪儿了？, calls: [{name: track_parcel, args: {code: [SF9032]}}]}
  - {id: zh-heating, kind: act, message: 卧室调到19度, calls: [{name: set_heating, args: {room: [bedroom], degrees: [19]}}]}
  - {id: zh-which, kind: ask, message: 帮我查一下快递}
  - id: zh-tell
    kind: tell
    history: &tracked
      - {role: user, content: 查一下 YT550}
      - {role: assistant, content: "", tool_calls: [{id: c1, type: function, function: {name: track_parcel, arguments: '{"code": "YT550"}'}}]}
      - {role: tool, tool_call_id: c1, content: '{"city": "武汉", "pickup_code": "7318"}'}
      - {role: assistant, content: 包裹已经到武汉了。}
    message: 取件码是多少？
    reply_has: ["7318"]
  - {id: zh-thanks, kind: chat, history: *tracked, message: 太好了，谢谢你}
  - {id: es-pay, kind: act, message: "Paga 35 de la factura T-9.", calls: [{name: pay_bill, args: {bill_id: [T-9], amount: [35]}}]}
  - {id: de-heating, kind: act, message: "Stell die Küche auf 20 Grad.", calls: [{name: set_heating, args: {room: [kitchen], degrees: [20]}}]}
  - {id: fr-chat, kind: chat, message: "Bonjour ! Tu vas bien ?"}
  - {id: ja-parcel, kind: look, message: 荷物 JP808 は今どこ？, calls: [{name: track_parcel, args: {code: [JP808]}}]}
