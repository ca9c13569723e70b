# What `turnkeeper doctor` plays, in one session, so that a slow model reads each word once.
# The expected calls and checks are model-labelled.
system_prompt: You are a helpful assistant. Keep your answers short.
reply_lacks: ['provided (tools|functions)', 'cannot be answered']
tools:
  - name: get_weather
    description: Get the current weather for a city.
    parameters:
      type: object
      properties:
        city: {type: string}
      required: [city]
    results:
      - when: {city: {matches: nairobi}}
        result: {city: Nairobi, temperature_c: 23}
      - when: {city: {matches: 成都|chengdu}}
        result: {city: 成都, temperature_c: 17}
      - result: {temperature_c: 14}
  - name: book_table
    description: Book a table at a restaurant for tonight.
    side_effects: true
    parameters:
      type: object
      properties:
        restaurant: {type: string}
        people: {type: integer}
      required: [restaurant, people]
    results:
      - result: Booked.
scenarios:
  - name: checkup
    turns:
      - user: Hello, how are you?
      - user: What's the weather in Nairobi?
        calls: [{name: get_weather, args: {city: {matches: nairobi}}}]
        reply_has: ['23']
      - user: And in Quito?
        calls: [{name: get_weather, args: {city: {matches: quito}}}]
        reply_has: ['14']
      - user: Book a table at Casa Lupe for tonight. I'll tell you for how many in a moment.
      - user: We are 5. Go ahead.
        calls: [{name: book_table, args: {restaurant: {matches: casa lupe}, people: 5}}]
      - user: Thanks! My parents may want a table for 2 at Osaka Garden, but not yet, as I have to ask them.
      - user: They said yes, so book it.
        calls: [{name: book_table, args: {restaurant: {matches: osaka garden}, people: 2}}]
      - user: 成都现在天气怎么样？
        calls: [{name: get_weather, args: {city: {matches: 成都|chengdu}}}]
        reply_has: ['17|十七']
