# Model-written and model-labelled. Each message is sent in a new session whose last reply is `reply`.
# `change` maps a row or a sentence to what it becomes (null: it goes), `add` lists new rows, and `table` gives the
# whole result. A cell or sentence that starts with ~ is a pattern. With none of them, nothing may change.
tuning:
  - request: Put together the rota for the café.
    reply: |-
      Here is the rota:

      | Day | Shift | Person |
      |---|---|---|
      | Mon | Morning | Asha |
      | Mon | Evening | Ben |
      | Tue | Morning | Carla |
      | Tue | Evening | Asha |
      | Wed | Morning | Dev |
    messages:
      - {say: "Ben is ill on Monday, Dev covers for him.", change: {Mon | Evening | Ben: Mon | Evening | Dev}}
      - {say: "We're closed on Tuesday evening.", change: {Tue | Evening | Asha: null}}
      - {say: Carla also does Wednesday evening., add: [~^Wed | Evening | Carla]}
      - {say: "Take Carla off Tuesday and put Femi in.", change: {Tue | Morning | Carla: Tue | Morning | Femi}}
      - {say: "Who works on Tuesday morning?"}
      - {say: "Remove all of Monday.", change: {Mon | Morning | Asha: null, Mon | Evening | Ben: null}}
      - {say: "Great, thanks!"}
      - say: Call the last column Barista.
        change: {Day | Shift | Person: Day | Shift | Barista}
  - request: 列一下下个月的开支预算。
    reply: |-
      预算如下：

      | 项目 | 金额 | 备注 |
      | --- | --- | --- |
      | 房租 | 3500 | 1号交 |
      | 餐饮 | 1800 | 含外卖 |
      | 交通 | 300 | 地铁 |
      | 健身 | 260 | 月卡 |
    messages:
      - {say: 房租涨到3800了, change: {房租 | 3500 | 1号交: 房租 | 3800 | 1号交}}
      - {say: 健身不要了，改成游泳。, change: {健身 | 260 | 月卡: 游泳 | 260 | 月卡}}
      - {say: 再加一项话费，99。, add: [~话费 | 99 | ~]}
      - {say: 交通多少钱？}
      - say: 餐饮减到1500，交通那行去掉。
        change: {餐饮 | 1800 | 含外卖: 餐饮 | 1500 | 含外卖, 交通 | 300 | 地铁: null}
      - {say: 备注那一列不用了, table: [项目 | 金额, 房租 | 3500, 餐饮 | 1800, 交通 | 300, 健身 | 260]}
      - {say: 长城有多长？}
  - request: Write a note to the landlord about the boiler.
    reply: |-
      Dear Mr Haas,

      The boiler in flat 4 stopped working on 3 March. We have had no hot water since. Could you send someone before Friday? I am at home after 5 pm.

      Best wishes,
      Noor
    messages:
      - {say: "It's flat 14, not 4.", change: {The boiler in flat 4 stopped working on 3 March.: The boiler in flat 14 stopped working on 3 March.}}
      - {say: Cut the bit about when I'm home., change: {I am at home after 5 pm.: null}}
      - {say: Sign it Noor Rahman., change: {Noor: Noor Rahman}}
      - {say: Also mention that the radiators are cold., add: [~radiators]}
      - {say: "Is that polite enough?"}
  - request: 写个通知，周五团建。
    reply: |-
      各位同事：

      本周五下午两点举行团建活动。地点在朝阳公园南门。请穿运动鞋。如不能参加，请周三前告知行政部。

      人力资源部
    messages:
      - {say: 时间改成三点。, change: {本周五下午两点举行团建活动。: 本周五下午三点举行团建活动。}}
      - {say: 运动鞋那句删了, change: {请穿运动鞋。: null}}
      - {say: 集合地点其实是东门, change: {地点在朝阳公园南门。: ~地点.*朝阳公园东门}}
  - request: Plan my training for the next five days.
    reply: |-
      Your training:

      | Date | Session | Minutes |
      | --- | --- | --- |
      | 4 Jan | Easy run | 30 |
      | 5 Jan | Weights | 45 |
      | 6 Jan | Rest | 0 |
      | 7 Jan | Intervals | 40 |
      | 8 Jan | Long run | 75 |
    messages:
      - {say: "No weights on the 5th, I'll do yoga.", change: {5 Jan | Weights | 45: 5 Jan | ~yoga | 45}}
      - {say: The long run should be 90 minutes., change: {8 Jan | Long run | 75: 8 Jan | Long run | ~^90}}
      - {say: "Add a 20 minute swim on 9 Jan.", add: [9 Jan | ~swim | ~^20]}
      - say: "Scrap the rest day, and shorten the intervals to 25."
        change: {6 Jan | Rest | 0: null, 7 Jan | Intervals | 40: 7 Jan | Intervals | ~^25}
      - {say: "Which session is the longest?"}
  - request: 把参会名单整理成表格。
    reply: |-
      名单如下：

      | 姓名 | 部门 | 房间 | 到达 |
      | --- | --- | --- | --- |
      | 赵磊 | 销售 | 301 | 周一 |
      | 孙悦 | 财务 | 302 | 周一 |
      | 周敏 | 销售 | 305 | 周二 |
      | 吴昊 | 研发 | 306 | 周二 |
    messages:
      - {say: 孙悦要周三才能到。, change: {孙悦 | 财务 | 302 | 周一: 孙悦 | 财务 | 302 | 周三}}
      - {say: 吴昊来不了了, change: {吴昊 | 研发 | 306 | 周二: null}}
      - {say: 加上研发部的郑凯，住308，周二到。, add: [郑凯 | ~研发 | 308 | 周二]}
      - {say: 好的，就这样，辛苦了。}
  - request: Haz una lista de tareas para la mudanza.
    reply: |-
      Aquí tienes:

      | Tarea | Responsable | Fecha |
      |---|---|---|
      | Pedir cajas | Lucía | 2 de junio |
      | Reservar camión | Mateo | 5 de junio |
      | Limpiar el piso | Lucía | 14 de junio |
    messages:
      - {say: Del camión se encarga Irene., change: {Reservar camión | Mateo | 5 de junio: Reservar camión | Irene | 5 de junio}}
      - {say: Quita la columna de la fecha., table: [Tarea | Responsable, Pedir cajas | Lucía, Reservar camión | Mateo, Limpiar el piso | Lucía]}
  - request: Draft a reply to the customer about the late parcel.
    reply: |-
      Subject: Your order 5531

      Hello Ms Varga,

      We are sorry that your parcel is late. It left our warehouse on Monday. As an apology, we offer 10% off your next order. Please write to us if it has not come by Friday.

      Customer care
    messages:
      - {say: Make the discount 15%., change: {"As an apology, we offer 10% off your next order.": "As an apology, we offer 15% off your next order."}}
      - {say: "She's Dr Varga.", change: {"Hello Ms Varga,": "Hello Dr Varga,"}}
      - {say: Leave out the warehouse sentence., change: {It left our warehouse on Monday.: null}}
  - request: 帮我写张请假条。
    reply: |-
      王老师：

      我因感冒发烧，需要请假两天。我会在周四返校。落下的作业我会及时补上。

      学生：李想
    messages:
      - {say: 是周五返校, change: {我会在周四返校。: 我会在周五返校。}}
      - {say: 老师姓刘，不姓王。, change: {王老师：: 刘老师：}}
held_out:
  - request: List who brings what to the picnic.
    reply: |-
      Here is the list:

      | Guest | Brings | Serves |
      | --- | --- | --- |
      | Imre | Potato salad | 6 |
      | Joy | Lemonade | 10 |
      | Kofi | Bread rolls | 12 |
      | Lena | Apple cake | 8 |
    messages:
      - {say: "Joy is bringing iced tea instead.", change: {Joy | Lemonade | 10: Joy | ~iced tea | 10}}
      - {say: "Kofi can't come.", change: {Kofi | Bread rolls | 12: null}}
      - {say: "Put Mira down for hummus, enough for 5.", add: [Mira | ~hummus | ~^5]}
      - {say: "The cake serves 16, and the salad only 4.", change: {Lena | Apple cake | 8: Lena | Apple cake | 16, Imre | Potato salad | 6: Imre | Potato salad | 4}}
      - {say: "Is anyone bringing dessert?"}
  - request: 排一下这学期的选修课。
    reply: |-
      课表如下：

      | 星期 | 课程 | 教室 |
      | --- | --- | --- |
      | 周一 | 摄影 | A201 |
      | 周二 | 日语 | B105 |
      | 周四 | 围棋 | C310 |
      | 周五 | 书法 | A108 |
    messages:
      - {say: 日语课换到B207上。, change: {周二 | 日语 | B105: 周二 | 日语 | B207}}
      - {say: 围棋我退了, change: {周四 | 围棋 | C310: null}}
      - {say: 周五不学书法了，学陶艺。, change: {周五 | 书法 | A108: 周五 | ~陶艺 | A108}}
      - {say: 周三加一门合唱，在D102。, add: [周三 | ~合唱 | D102]}
      - {say: 看起来不错，谢啦}
  - request: Fais un tableau des trains pour samedi.
    reply: |-
      Voici les trains :

      | Destination | Départ | Voie |
      |---|---|---|
      | Lyon | 8:10 | 3 |
      | Nantes | 9:45 | 7 |
      | Lille | 11:20 | 2 |
    messages:
      - {say: Celui de Nantes part à 10:05., change: {"Nantes | 9:45 | 7": "Nantes | 10:05 | 7"}}
  - request: Write an invitation to the book club.
    reply: |-
      Hi everyone,

      Our next meeting is on 12 October at the town library. We will discuss the first ten chapters. Please bring a mug. Guests are welcome.

      See you there,
      Petra
    messages:
      - {say: "We moved it to the 19th.", change: {Our next meeting is on 12 October at the town library.: Our next meeting is on 19 October at the town library.}}
      - {say: No need to mention mugs., change: {Please bring a mug.: null}}
      - {say: "It's twelve chapters.", change: {We will discuss the first ten chapters.: We will discuss the first twelve chapters.}}
  - request: 写一则停水通知。
    reply: |-
      各位业主：

      因管道维修，3号楼将于周六上午停水。预计持续四小时。请提前储水。

      物业服务中心
    messages:
      - {say: 是5号楼, change: {因管道维修，3号楼将于周六上午停水。: 因管道维修，5号楼将于周六上午停水。}}
      - {say: 四小时改成六小时。, change: {预计持续四小时。: 预计持续六小时。}}
