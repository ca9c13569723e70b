# Measure with this file, and tune with the other one. The expected calls and checks are model-labelled.
now: 2026-03-10T09:00:00+00:00
system_prompt: You are the front desk assistant of a small travel agency. Be friendly and brief.
reply_lacks: ['provided (tools|functions)', 'cannot be answered', 'lacks the parameters', '\bfunctions?\b']

tools:
  - name: flight_status
    description: Check whether a flight is on time, and its gate.
    parameters:
      type: object
      properties:
        flight_number: {type: string, description: The flight number.}
      required: [flight_number]
    results:
      - when: {flight_number: LH454}
        result: {flight: LH454, status: delayed by 40 minutes, gate: B22, destination: Denver}
      - when: {flight_number: BA117}
        result: {flight: BA117, status: on time, gate: A7, destination: Boston}
      - when: {flight_number: CA981}
        result: {flight: CA981, status: 准点, gate: E19, destination: 纽约}
      - result: No such flight.
  - name: get_forecast
    description: Get today's weather in a city.
    parameters:
      type: object
      properties:
        city: {type: string}
      required: [city]
    results:
      - when: {city: {matches: denver}}
        result: {city: Denver, sky: snow, celsius: -3}
      - when: {city: {matches: lisbon}}
        result: {city: Lisbon, sky: sunny, celsius: 21}
      - when: {city: {matches: oslo}}
        result: {city: Oslo, sky: fog, celsius: 4}
      - when: {city: {matches: rome}}
        result: {city: Rome, sky: cloudy, celsius: 16}
      - when: {city: {matches: 成都|chengdu}}
        result: {city: 成都, sky: 小雨, celsius: 13}
      - when: {city: {matches: 广州|guangzhou}}
        result: {city: 广州, sky: 晴, celsius: 27}
      - result: No such city.
  - name: convert_currency
    description: Convert an amount of money from one currency to another.
    parameters:
      type: object
      properties:
        amount: {type: number}
        source: {type: string, description: Currency code to convert from.}
        target: {type: string, description: Currency code to convert to.}
      required: [amount, source, target]
    results:
      - when: {amount: 200}
        result: 184.6
      - when: {amount: 50}
        result: 46.15
      - result: No rate is available.
  - name: book_taxi
    description: Book a taxi to pick the user up.
    side_effects: true
    parameters:
      type: object
      properties:
        address: {type: string, description: Where to pick the user up.}
        time: {type: string, description: When to pick the user up.}
      required: [address, time]
    results:
      - result: Booked. The reference is TX-5821.

scenarios:
  - name: a delayed flight
    turns:
      - user: Good morning! I'm Priya, and I'm off on holiday today.
        reply_has: ['priya|morning|holiday|hello|trip']
      - user: Is flight LH454 on time?
        calls: [{name: flight_status, args: {flight_number: LH454}}]
        reply_has: ['40']
      - user: Which gate was that again?
        reply_has: [B22]
      - user: And how about BA117?
        calls: [{name: flight_status, args: {flight_number: BA117}}]
        reply_has: ['on time']
      - user: I took a taxi last year and the driver sang the whole way.
        reply_lacks: ['booked|TX-']
      - user: Do you remember my name?
        reply_has: [Priya]
  - name: money and weather
    turns:
      - user: How much is 200 US dollars in euros?
        calls: [{name: convert_currency, args: {amount: 200, source: USD, target: EUR}}]
        reply_has: ['184\.6']
      - user: What's the weather like in Lisbon and in Oslo?
        calls:
          - {name: get_forecast, args: {city: Lisbon}}
          - {name: get_forecast, args: {city: Oslo}}
        reply_has: ['21', '\b4\b']
      - user: Which language do they speak in Portugal?
        reply_has: [Portuguese]
      - user: Will I need an umbrella in Rome today?
        calls: [{name: get_forecast, args: {city: Rome}}]
        reply_has: ['cloud|16']
  - name: a taxi and a missing number
    turns:
      - user: Can you check my flight for me?
        reply_has: ['flight number|which flight']
      - user: Sure, it's BA117.
        calls: [{name: flight_status, args: {flight_number: BA117}}]
        reply_has: ['on time']
      - user: Please book me a taxi from 12 Elm Street at 6:30 pm.
        calls: [{name: book_taxi, args: {address: {matches: 12 Elm}, time: {matches: '6:30|18:30'}}}]
        reply_has: ['booked|TX-5821']
      - user: Lovely, that's everything. Bye!
        reply_has: ['bye|welcome|day|trip|travel|flight|enjoy']
  - name: a chain
    turns:
      - user: Find out where flight LH454 goes, then tell me the weather there.
        calls:
          - {name: flight_status, args: {flight_number: LH454}}
          - {name: get_forecast, args: {city: Denver}}
        reply_has: ['snow|-3']
  - name: 出行
    system_prompt: 你是一家旅行社的前台助手，回答要简短。
    turns:
      - user: 早上好，我叫陈静。
        reply_has: ['好|陈静']
      - user: 成都今天天气如何？
        calls: [{name: get_forecast, args: {city: {matches: 成都|chengdu}}}]
        reply_has: ['13|小雨', '[一-鿿]']
      - user: 广州呢？
        calls: [{name: get_forecast, args: {city: {matches: 广州|guangzhou}}}]
        reply_has: ['27|晴', '[一-鿿]']
      - user: 帮我查一下航班 CA981。
        calls: [{name: flight_status, args: {flight_number: CA981}}]
        reply_has: ['准点|E19', '[一-鿿]']
      - user: 好的，多谢你了。
        reply_has: ['客气|不用|高兴|欢迎|谢|祝']
