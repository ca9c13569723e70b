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
      - result: {temperature_c: 14}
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
