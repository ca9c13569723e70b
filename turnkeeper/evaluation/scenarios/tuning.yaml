# Guidance was tuned with these turns in view. The expected calls and checks are model-labelled.
now: 2026-03-10T09:00:00+00:00
system_prompt: You are a helpful assistant for an online shop. Keep your answers short.
reply_lacks: ['provided (tools|functions)', 'cannot be answered', 'lacks the parameters', '\bfunctions?\b']

tools:
  - name: get_weather
    description: Get the current weather for a city.
    parameters:
      type: object
      properties:
        city: {type: string}
      required: [city]
    results:
      - when: {city: {matches: paris}}
        result: {city: Paris, temperature_c: 18, conditions: light rain}
      - when: {city: {matches: tokyo}}
        result: {city: Tokyo, temperature_c: 24, conditions: sunny}
      - when: {city: {matches: berlin}}
        result: {city: Berlin, temperature_c: 9, conditions: windy}
      - when: {city: {matches: madrid}}
        result: {city: Madrid, temperature_c: 31, conditions: clear}
      - when: {city: {matches: leeds}}
        result: {city: Leeds, temperature_c: 7, conditions: hail}
      - when: {city: {matches: 北京|beijing}}
        result: {city: 北京, temperature_c: 12, conditions: 晴}
      - when: {city: {matches: 上海|shanghai}}
        result: {city: 上海, temperature_c: 19, conditions: 多云}
      - result: No such city.
  - name: lookup_order
    description: Look up the status of an order by its id.
    parameters:
      type: object
      properties:
        order_id: {type: string}
      required: [order_id]
    results:
      - when: {order_id: A1042}
        result: {order_id: A1042, status: shipped, carrier: DHL, arrives: Friday}
      - when: {order_id: B2077}
        result: {order_id: B2077, status: being packed}
      - when: {order_id: C3150}
        result: {order_id: C3150, status: in transit, city: Leeds}
      - when: {order_id: D4408}
        result: {order_id: D4408, status: 已发货}
      - result: No such order.
  - name: calculate
    description: Evaluate an arithmetic expression.
    parameters:
      type: object
      properties:
        expression: {type: string}
      required: [expression]
    results:
      - when: {expression: {matches: '^37 ?\* ?48$'}}
        result: 1776
      - when: {expression: {matches: '^(1776|\(?37 ?\* ?48\)?) ?/ ?12$'}}
        result: 148
      - when: {expression: {matches: '^125 ?\* ?16$'}}
        result: 2000
      - result: That expression could not be evaluated.
  - name: set_reminder
    description: Set a reminder for the user.
    side_effects: true
    parameters:
      type: object
      properties:
        text: {type: string}
        time: {type: string}
      required: [text, time]
    results:
      - result: Reminder set.
  - name: render_table
    description: Render rows as a Markdown table. Use it when the user wants a table, or a change to one.
    parameters:
      type: object
      properties:
        headers: {type: array, items: {type: string}}
        rows: {type: array, items: {type: array, items: {type: string}}}
      required: [headers, rows]
    results:
      - when: {rows: {matches: 'apples.*3.*plums.*8'}}
        result: "| Item | Quantity |\n| --- | --- |\n| apples | 3 |\n| plums | 8 |"
      - when: {rows: {matches: 'apples.*3.*pears.*5'}}
        result: "| Item | Quantity |\n| --- | --- |\n| apples | 3 |\n| pears | 5 |"
      - result: Those rows could not be rendered.

scenarios:
  - name: weather and small talk
    tools: &shop [get_weather, lookup_order, calculate, set_reminder]
    turns:
      - user: Hi, my name is Tom.
        reply_has: ['tom|hello|hi\b']
      - user: What's the weather in Paris?
        calls: [{name: get_weather, args: {city: Paris}}]
        reply_has: ['18']
      - user: And in Tokyo?
        calls: [{name: get_weather, args: {city: Tokyo}}]
        reply_has: ['24']
      - user: Which of the two is warmer?
        reply_has: ['tokyo.{0,40}warmer|warmer.{0,30}is tokyo|^tokyo']
      - user: What's the capital of Australia?
        reply_has: [Canberra]
      - user: What is my name?
        reply_has: [Tom]
  - name: orders
    tools: *shop
    turns:
      - user: Where is my order?
        reply_has: ['order (id|number)|which order']
      - user: It's A1042.
        calls: [{name: lookup_order, args: {order_id: A1042}}]
        reply_has: ['shipped|friday']
      - user: Who is delivering it?
        reply_has: [DHL]
      - user: Remind me to call the bank at 5pm.
        calls: [{name: set_reminder, args: {text: {matches: bank}, time: {matches: '5|17'}}}]
        reply_has: ['remind']
      - user: Thanks, that's great!
        reply_has: ['welcome|glad|pleasure|happy|no problem']
  - name: sums
    tools: *shop
    turns:
      - user: What is 37 times 48?
        calls: [{name: calculate, args: {expression: {matches: '37 ?\* ?48'}}}]
        reply_has: ['1,?776']
      - user: Now divide that by 12.
        calls: [{name: calculate, args: {expression: {matches: '/ ?12'}}}]
        reply_has: ['148']
      - user: I have a dentist appointment tomorrow and I'm a bit nervous.
        reply_lacks: ['reminder (is |has been )?set|set a reminder for']
      - user: Compare the weather in Berlin and Madrid.
        calls:
          - {name: get_weather, args: {city: Berlin}}
          - {name: get_weather, args: {city: Madrid}}
        reply_has: ['\b9\b', '31']
  - name: a chain
    tools: *shop
    turns:
      - user: Check which city order C3150 is in, and then get the weather for that city.
        calls:
          - {name: lookup_order, args: {order_id: C3150}}
          - {name: get_weather, args: {city: Leeds}}
        reply_has: ['hail|\b7\b']
  - name: 购物
    tools: *shop
    turns:
      - user: 你好，我叫小王。
        reply_has: ['你好|您好|小王']
      - user: 北京今天天气怎么样？
        calls: [{name: get_weather, args: {city: {matches: 北京|beijing}}}]
        reply_has: ['12|晴', '[一-鿿]']
      - user: 那上海呢？
        calls: [{name: get_weather, args: {city: {matches: 上海|shanghai}}}]
        reply_has: ['19|多云', '[一-鿿]']
      - user: 谢谢！
        reply_has: ['客气|不用|高兴|欢迎|谢']
  - name: 订单
    tools: *shop
    turns:
      - user: 我的订单到哪了？
        reply_has: ['订单号|编号|号码|ID', '[一-鿿]']
      - user: 订单号是 D4408。
        calls: [{name: lookup_order, args: {order_id: D4408}}]
        reply_has: ['发货']
      - user: 125 乘以 16 等于多少？
        calls: [{name: calculate, args: {expression: {matches: '125 ?\* ?16'}}}]
        reply_has: ['2,?000']
  - name: a table to revise
    tools: [get_weather, set_reminder, render_table]
    turns:
      - user: 'Make a table of my shopping with columns Item and Quantity: 3 apples and 5 pears.'
        calls: [{name: render_table, args: {rows: {matches: 'apples.*3.*pears.*5'}}}]
        reply_has: ['\| *apples *\| *3', '\| *pears *\| *5']
      - user: Replace the pears with 8 plums.
        calls: [{name: render_table, args: {rows: {matches: 'apples.*3.*plums.*8'}}}]
        reply_has: ['\| *apples *\| *3', '\| *plums *\| *8']
        reply_lacks: ['\| *pears']
